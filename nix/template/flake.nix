{
  inputs = {
    nixpkgs.url = "github:NixOS/nixpkgs/nixpkgs-unstable";
    # Replace this with the location of your copy of tk.
    tk.url = "path:/path/to/tk";
    tk.inputs.nixpkgs.follows = "nixpkgs";
  };

  outputs =
    { nixpkgs, tk, ... }:
    {
      devShells = nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: {
        default = tk.lib.mkShell nixpkgs.legacyPackages.${system} {
          turnkey.toolchains.buck2.testCache = {
            # These toolchains become the `toolchains` cell. Also available: "rust", "go", "solidity", "cxx".
            languages = [ "python" ];
            # endpoint = "grpc://cache.example.com:443";
          };
        };
      });
    };
}
