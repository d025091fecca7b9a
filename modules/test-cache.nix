# The options, shared by both adapters. `buildTk` maps a package set to tk.
buildTk:
{
  config,
  lib,
  pkgs,
  ...
}:
let
  inherit (lib) types literalExpression;

  # The module system's error names the option and quotes its type, so the type carries the example.
  option =
    type: what: rest:
    lib.mkOption ({ type = type // { description = what; }; } // rest);
  flag = option types.bool "`true` or `false`";
  isPackage = value: lib.isDerivation value || lib.isStorePath value;
  package = types.addCheck types.package isPackage;
  # Checked as a whole, so that the error is this option's and not an element's.
  checked =
    check: merge:
    lib.mkOptionType {
      name = "checked";
      inherit check merge;
    };
  one = check: checked check lib.mergeEqualOption;
  listOf = check: checked (list: lib.isList list && lib.all check list) (_: lib.concatMap (it: it.value));
  isEndpoint = text: lib.isString text && builtins.match "grpcs?://[^/@ ]+:[0-9]+|unix:///.+" text != null;
  isLanguage = name: lib.elem name (lib.remove "base" (lib.attrNames (import ./languages.nix pkgs)));
in
{
  options.turnkey.toolchains.buck2.testCache = {
    enable = flag {
      default = true;
      description = "Whether passes are recorded and reused. If not, Buck2's tests run under its bundled runner.";
    };
    endpoint =
      option (one (it: it == null || isEndpoint it)) "`null` or an address, such as `\"grpc://cache.example.com:443\"`"
        {
          default = null;
          description = "A shared Remote Execution API cache. With `null`, records stay on this machine.";
        };
    tls = flag {
      default = true;
      description = "Whether a `grpc://` endpoint is reached over TLS.";
    };
    instanceName = option types.str "a string, such as `\"main\"`" {
      default = "";
      description = "The instance to ask the endpoint for.";
    };
    ttlDays = option (one (it: (lib.isInt it || lib.isFloat it) && it >= 0)) "a number of days, such as `7`" {
      default = 7;
      description = "How long a pass is reused before its test runs again.";
    };
    extraPath = option (listOf isPackage) "a list of packages, such as `[ pkgs.jq ]`" {
      default = [ ];
      description = "What tests find on `PATH` besides bash, coreutils and diffutils.";
    };
    server = option (one (it: it == null || isPackage it)) "`null` or a package, such as `pkgs.bazel-remote`" {
      default = pkgs.bazel-remote;
      defaultText = literalExpression "pkgs.bazel-remote";
      description = "The bazel-remote that tk starts when there is no endpoint. With `null`, the embedded store serves.";
    };
    languages = option (listOf isLanguage) "a list such as `[ \"rust\" \"go\" \"python\" \"solidity\" \"cxx\" ]`" {
      default = [ ];
      description = ''
        The toolchains to put in the shell. With any, they also replace a Buck2 project's `toolchains` cell.
      '';
    };
    package = option package "a package, such as `tk.packages.x86_64-linux.tk`" {
      default = buildTk pkgs;
      defaultText = literalExpression "tk, built with pkgs and a pinned Rust";
      description = "The tk in the shell.";
    };
    buck2Package = option package "a package, such as `pkgs.buck2`" {
      default = pkgs.buck2;
      defaultText = literalExpression "pkgs.buck2";
      description = "The buck2 in the shell. Evaluation fails if its version is a date before 2025-08-15.";
    };
    shell = option types.package "a package" {
      readOnly = true;
      description = "The resulting shell. To add to it, list it in the `inputsFrom` of your own.";
    };
  };

  config.turnkey.toolchains.buck2.testCache.shell =
    import ./shell.nix pkgs config.turnkey.toolchains.buck2.testCache;
}
