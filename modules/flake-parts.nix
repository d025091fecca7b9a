# For flake-parts: adds the options to `perSystem`, and a default shell that the user's own replaces.
coreModule: {
  perSystem =
    { config, lib, ... }:
    {
      imports = [ coreModule ];
      devShells.default = lib.mkDefault config.turnkey.toolchains.buck2.testCache.shell;
    };
}
