# The Rust release that builds tk. It is pinned here, since the Rust in `pkgs` may be older than tk requires.
{
  pkgs,
  rust-overlay,
  version ? "1.100.1",
}:
let
  inherit (pkgs) lib;
  minimumVersion = (lib.importTOML ../Cargo.toml).workspace.package.rust-version;
  releases = (rust-overlay.lib.mkRustBin { } pkgs).stable;
in
if lib.versionOlder version minimumVersion then
  throw "tk: nix/rust-release.nix pins Rust ${version}, which is older than rust-version ${minimumVersion} in Cargo.toml"
else
  releases.${version}
    or (throw "tk: the rust-overlay input has no Rust ${version}; update it, or remove the `follows` that replaces it")
