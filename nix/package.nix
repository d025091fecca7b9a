{
  lib,
  stdenv,
  makeRustPlatform,
  installShellFiles,
  rustRelease,
}:
let
  manifest = lib.importTOML ../Cargo.toml;
  rustPlatform = makeRustPlatform {
    cargo = rustRelease.minimal;
    rustc = rustRelease.minimal;
  };
  sourcePrefixes = map (name: toString ../. + "/${name}") [
    "Cargo.toml"
    "Cargo.lock"
    "rust"
    "tests"
    "benches"
  ];
in
rustPlatform.buildRustPackage {
  pname = "tk";
  inherit (manifest.workspace.package) version;
  src = builtins.path {
    name = "source";
    path = ../.;
    filter = path: _: lib.any (top: lib.hasPrefix top path) sourcePrefixes;
  };
  cargoLock.lockFile = ../Cargo.lock;

  # The cargo-auditable of an older nixpkgs may not understand the pinned cargo.
  auditable = false;

  # The tests need other languages' toolchains and a conventional file system.
  doCheck = false;

  nativeBuildInputs = [ installShellFiles ];
  postInstall = lib.optionalString (stdenv.buildPlatform.canExecute stdenv.hostPlatform) ''
    for shell in bash fish zsh; do
      $out/bin/tk completions $shell > tk.$shell
    done
    $out/bin/tk man > tk.1
    installShellCompletion tk.{bash,fish,zsh}
    installManPage tk.1
  '';

  meta = {
    inherit (manifest.package) description;
    license = [
      lib.licenses.mit
      lib.licenses.asl20
    ];
    mainProgram = "tk";
    platforms = lib.platforms.linux;
  };
}
