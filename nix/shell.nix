# For working on tk itself.
{
  pkgs,
  mkShell,
  rustRelease,
}:
mkShell {
  packages = with pkgs; [
    bazel-remote
    buck2
    foundry
    go
    openssl
    python3
    rustRelease.default
    solc
  ];
}
