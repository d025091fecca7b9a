{
  description = "tk, a test result cache";

  inputs = {
    nixpkgs.url = "github:NixOS/nixpkgs/nixpkgs-unstable";
    rust-overlay.url = "github:oxalica/rust-overlay";
    rust-overlay.inputs.nixpkgs.follows = "nixpkgs";
  };

  outputs =
    { nixpkgs, rust-overlay, ... }:
    let
      systems = [
        "x86_64-linux"
        "aarch64-linux"
      ];
      forEachSystem = make: nixpkgs.lib.genAttrs systems (system: make nixpkgs.legacyPackages.${system});
      getRustRelease = pkgs: import ./nix/rust-release.nix { inherit pkgs rust-overlay; };
      buildTk = pkgs: pkgs.callPackage ./nix/package.nix { rustRelease = getRustRelease pkgs.buildPackages; };
      coreModule = import ./modules/test-cache.nix buildTk;
      mkShell = import ./modules/mk-shell.nix coreModule;
    in
    {
      packages = forEachSystem (pkgs: rec {
        tk = buildTk pkgs;
        default = tk;
      });
      apps = forEachSystem (pkgs: {
        default = {
          type = "app";
          program = "${buildTk pkgs}/bin/tk";
        };
      });
      overlays.default = final: _: { tk-test-cache = buildTk final; };
      devShells = forEachSystem (pkgs: {
        default = pkgs.callPackage ./nix/shell.nix { rustRelease = getRustRelease pkgs; };
      });
      checks = forEachSystem (pkgs: {
        tk = buildTk pkgs;
        shell = mkShell pkgs { };
        option-reference = import ./nix/option-reference.nix pkgs coreModule;
      });
      formatter = forEachSystem (pkgs: pkgs.nixfmt-tree);
      templates.default = {
        path = ./nix/template;
        description = "A Buck2 project whose shell has tk, buck2 and toolchains";
      };

      flakeModules.default = import ./modules/flake-parts.nix coreModule;
      lib = { inherit mkShell; };
    };
}
