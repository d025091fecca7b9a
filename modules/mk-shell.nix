# For plain flakes: `tk.lib.mkShell pkgs { turnkey.toolchains.buck2.testCache = …; }`.
coreModule: pkgs: module:
(pkgs.lib.evalModules {
  modules = [
    coreModule
    { _module.args = { inherit pkgs; }; }
    module
  ];
}).config.turnkey.toolchains.buck2.testCache.shell
