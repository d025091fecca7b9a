# Checks that docs/nix-options.md is current. The attribute `text` is what it should contain.
pkgs: coreModule:
let
  inherit (pkgs) lib;
  evaluated = lib.evalModules {
    modules = [
      coreModule
      { _module.args = { inherit pkgs; }; }
    ];
  };
  section = option: ''

    ## `${lib.last option.loc}`

    ${lib.trim option.description}

    Type: ${option.type}.${lib.optionalString (option ? default) " Default: `${option.default.text}`."}
  '';
  text = ''
    # Nix options

    All are under `turnkey.toolchains.buck2.testCache`. `nix/option-reference.nix` makes this page from the module.
  ''
  + lib.concatMapStrings section (lib.optionAttrSetToDocList evaluated.options.turnkey);
in
pkgs.runCommand "option-reference" { passthru = { inherit text; }; } ''
  diff ${../docs/nix-options.md} ${builtins.toFile "options.md" text}
  touch $out
''
