# For each language, its packages and its targets in Buck2's toolchains cell.
pkgs:
let
  bin = package: name: "${pkgs.lib.getBin package}/bin/${name}";
  target = file: rule: attributes: { inherit file rule attributes; };
  python = pkgs.python3.withPackages (all: [ all.pytest ]);
  solc = bin pkgs.solc "solc";
in
{
  # The prelude's own rules need these, whatever the language.
  base = {
    packages = [
      pkgs.python3
      pkgs.stdenv.cc
    ];
    targets = {
      cxx = target "toolchains:cxx.bzl" "system_cxx_toolchain" {
        archiver = bin pkgs.stdenv.cc "ar";
        compiler = bin pkgs.stdenv.cc "cc";
        compiler_type = "gcc";
        cxx_compiler = bin pkgs.stdenv.cc "c++";
        linker = bin pkgs.stdenv.cc "c++";
        # The prelude passes -fuse-ld=lld to any linker that is not named `g++`. The last such flag takes effect.
        link_flags = [ "-fuse-ld=bfd" ];
      };
      genrule = target "toolchains:genrule.bzl" "system_genrule_toolchain" { };
      python_bootstrap = target "toolchains:python.bzl" "system_python_bootstrap_toolchain" {
        interpreter = bin pkgs.python3 "python3";
      };
      remote_test_execution = target "toolchains:remote_test_execution.bzl" "remote_test_execution_toolchain" { };
      test = target "tests:test_toolchain.bzl" "noop_test_toolchain" { };
    };
  };
  # `base` has the C++ toolchain, since Rust and Go link with it.
  cxx.packages = [ ];
  # The prelude's Rust and Go toolchains take no path: they find the shell's, which come first on PATH.
  rust = {
    packages = [
      pkgs.cargo
      pkgs.rustc
    ];
    targets.rust = target "toolchains:rust.bzl" "system_rust_toolchain" { default_edition = "2021"; };
  };
  go = {
    packages = [ pkgs.go ];
    targets.go = target "toolchains/go:system_go_toolchain.bzl" "system_go_toolchain" { };
    targets.go_bootstrap = target "toolchains/go:system_go_bootstrap_toolchain.bzl" "system_go_bootstrap_toolchain" { };
  };
  python = {
    packages = [ python ];
    targets.python = target "toolchains:python.bzl" "system_python_toolchain" {
      interpreter = bin python "python3";
    };
  };
  solidity = {
    packages = [
      pkgs.foundry
      pkgs.solc
    ];
    variables.FOUNDRY_SOLC = solc;
    targets.solidity = target "solidity:toolchain.bzl" "system_solidity_toolchain" {
      inherit solc;
      forge = bin pkgs.foundry "forge";
    };
  };
}
