lib: system:
let
  programs = import ./programs.nix;
  build =
    name: attributes: script:
    derivation (
      attributes
      // {
        inherit name system;
        builder = "/bin/sh";
        args = [ "-ec" "PATH=/usr/bin:/bin; ${script}" ];
      }
    );
  buildBin = name: script: build name { } "mkdir -p $out/bin; cd $out/bin; ${script}";
  copyPrograms = name: names: buildBin name "for name in ${names}; do cp $(command -v $name) .; done";
  # A compiler finds its libraries relative to its own file, so its package has symlinks. `targets` is by program name.
  linkPrograms = name: targets: buildBin name (lib.concatLines (lib.mapAttrsToList (link: target: "ln -s ${target} ${link}") targets));
  linkProgram = name: linkPrograms name { ${name} = programs.${name}; };
  pkgs = lib.genAttrs [ "bazel-remote" "go" "rustc" ] linkProgram // {
    inherit lib pkgs copyPrograms;
    buildPackages = pkgs;
    callPackage = lib.callPackageWith pkgs;
    bash = buildBin "bash" "cp /bin/bash .; ln -s bash sh";
    bashInteractive = pkgs.bash;
    buck2 = linkProgram "buck2";
    cargo = buildBin "cargo" "";
    coreutils = copyPrograms "coreutils" "basename cat chmod cp date dirname env ln mkdir mktemp mv readlink rm sort touch uniq";
    diffutils = copyPrograms "diffutils" "diff";
    foundry = linkProgram "forge";
    installShellFiles = null;
    python3 = linkProgram "python3" // { withPackages = _: pkgs.python3; };
    # The solc of the test toolchains may be a Node.js script.
    solc = buildBin "solc" ''
      printf '#!/bin/sh\nPATH=%s exec %s "$@"\n' ${dirOf programs.node} ${programs.solc} > solc; chmod +x solc
    '';
    stdenv = {
      cc = linkPrograms "cc" (
        lib.getAttrs [ "ar" "as" "g++" "gcc" "ld" "ld.bfd" "nm" "objcopy" "objdump" "ranlib" "strip" ] programs
        // { cc = programs.gcc; "c++" = programs."g++"; }
      );
      buildPlatform.canExecute = _: true;
      hostPlatform = { };
    };
    makeRustPlatform = _: { buildRustPackage = arguments: builtins.deepSeq [ arguments.meta arguments.src ] (linkProgram "tk"); };
    writeText = name: text: build name { inherit text; } ''printf %s "$text" > $out'';
    writeTextDir = name: text: build name { inherit text; } ''mkdir $out; printf %s "$text" > $out/${name}'';
    mkShell =
      { name ? "shell", packages, shellHook ? "" }:
      derivation {
        inherit name system shellHook;
        builder = "${pkgs.bash}/bin/bash";
        outputs = [ "out" ];
        stdenv = pkgs.writeTextDir "setup" "export PATH=${lib.makeBinPath (packages ++ [ pkgs.bash pkgs.coreutils ])}";
      };
  };
in
pkgs
