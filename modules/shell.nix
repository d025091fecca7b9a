# The shell for one set of options.
pkgs: options:
let
  inherit (pkgs) lib;
  inherit (builtins) toJSON;

  names = lib.unique options.languages;
  chosen = lib.attrVals (names ++ lib.optional (names != [ ]) "base") (import ./languages.nix pkgs);
  merged = part: lib.mergeAttrsList (lib.catAttrs part chosen);
  lines = make: set: lib.concatLines (lib.mapAttrsToList make set);

  minimumBuck2Date = "2025-08-15";
  # Releases are named by date, with a prefix in nixpkgs. A build that has no date is left to `tk setup` to check.
  buck2Dates = builtins.match ".*([0-9]{4}-[0-9]{2}-[0-9]{2}).*" (options.buck2Package.version or "");
  buck2 =
    if buck2Dates != null && lib.head buck2Dates < minimumBuck2Date then
      throw "tk: buck2 ${lib.head buck2Dates} is not supported; tk needs ${minimumBuck2Date} or later. Update nixpkgs, or set turnkey.toolchains.buck2.testCache.buck2Package"
    else
      options.buck2Package;
  languagePackages = lib.concatMap (language: language.packages) chosen;

  testPackages = [
    pkgs.bash
    pkgs.coreutils
    pkgs.diffutils
  ]
  ++ options.extraPath;

  # These values read the same in JSON, TOML and Starlark.
  settings = lines (key: value: "${key} = ${toJSON value}") {
    inherit (options) enable tls;
    endpoint = toString options.endpoint;
    instance_name = options.instanceName;
    ttl_days = options.ttlDays;
  };
  declare = name: target: ''
    load("@prelude//${target.file}", "${target.rule}")
    ${target.rule}(name = "${name}", visibility = ["PUBLIC"], **${toJSON target.attributes})
  '';

  # The list of packages changes the cell's store path, on which `tk setup` restarts buck2's daemon with the new PATH.
  toolchainsCell = pkgs.writeTextDir "BUCK" ''
    # PATH: ${lib.makeBinPath languagePackages}
    ${lines declare (merged "targets")}
  '';

  variables = merged "variables" // {
    TURNKEY_CONFIG = pkgs.writeText "tk.toml" "[cache]\n${settings}";
    TURNKEY_TEST_PATH = lib.makeBinPath testPackages;
    TURNKEY_CACHE_SERVER = lib.optionalString (options.server != null) "${lib.getBin options.server}/bin/bazel-remote";
    TURNKEY_TOOLCHAINS = lib.optionalString (names != [ ]) toolchainsCell;
  };
in
pkgs.mkShell {
  name = "tk-shell";
  packages = [
    options.package
    buck2
  ]
  ++ languagePackages
  ++ options.extraPath;
  # Exported here because `inputsFrom` carries a hook over, but no variables.
  shellHook = lines (name: value: "export ${name}=${lib.escapeShellArg "${value}"}") variables + ''
    if [ -e .buckconfig ]; then tk setup || true; fi
  '';
}
