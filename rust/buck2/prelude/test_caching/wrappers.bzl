# Cache-safe variants of the prelude's test rules. `tk setup` appends the calls to the prelude's rules.bzl.

load("@prelude//python:toolchain.bzl", "PythonToolchainInfo")
load(":policy.bzl", "CACHEABLE", "get_interpreter_path")
load(":test_caching.bzl", "test_caching_kwargs", "test_caching_labels")

# Otherwise a plain `buck2 test` would add to the directories that Python lists, and cause a miss.
_ENV = {"PYTHONDONTWRITEBYTECODE": "1"}

_INTERPRETER_DIRECTORIES = json.decode(read_root_config("tk", "interpreter_directories", "{}"))

# These tests may change directory or read files relative to their cell, so they keep the prelude's path settings.
_RULES_WITH_NATIVE_PATHS = ["cxx_test", "sh_test"]
_PATH_SETTINGS = ["run_from_project_root", "use_project_relative_paths"]

def _wrap_provider(rule_name, extra_path, provider):
    if not isinstance(provider, ExternalRunnerTestInfo):
        return provider
    args = {("type" if name == "test_type" else name): getattr(provider, name) for name in dir(provider)}

    # The macro adds the label before analysis, which may find a reason not to cache.
    args["labels"] = [label for label in args["labels"] or [] if label != CACHEABLE]
    if extra_path == None:
        return ExternalRunnerTestInfo(**args)
    executors = (args["default_executor"], args["executor_overrides"])
    cache_safe_args = test_caching_kwargs(args, extra_path = extra_path, extra_env = _ENV, re_executors = executors)
    if rule_name in _RULES_WITH_NATIVE_PATHS:
        cache_safe_args = cache_safe_args | {name: args[name] for name in _PATH_SETTINGS}
    return ExternalRunnerTestInfo(**cache_safe_args)

def _wrap_providers(rule_name, extra_path, providers):
    if isinstance(providers, Promise):
        return providers.map(lambda resolved: _wrap_providers(rule_name, extra_path, resolved))
    return [_wrap_provider(rule_name, extra_path, provider) for provider in providers]

def _get_extra_path(rule_name, ctx):
    if rule_name != "python_test":
        return []
    interpreter = ctx.attrs._python_toolchain[PythonToolchainInfo].interpreter
    return get_interpreter_path(repr(getattr(interpreter, "args", interpreter)), _INTERPRETER_DIRECTORIES)

def _wrap_implementation(rule_name, implementation):
    return lambda ctx: _wrap_providers(rule_name, _get_extra_path(rule_name, ctx), implementation(ctx))

def create_cache_safe_rules(clone_rule, implementations):
    """Returns a rule for each entry of `implementations`, which maps rule names to the prelude's functions."""
    return {
        name: clone_rule(name, impl_override = _wrap_implementation(name, implementation))
        for name, implementation in implementations.items()
    }

def _declare_with_label(rule, **kwargs):
    if kwargs.get("remote_execution") in (None, "disabled") and kwargs.get("network_access") in (None, "all"):
        kwargs["labels"] = test_caching_labels(kwargs.get("labels"))
    return rule(**kwargs)

def create_labelling_macros(rules):
    """Returns a macro for each of `rules` that adds the label that `buck2 uquery` shows."""
    return {name: partial(_declare_with_label, rule) for name, rule in rules.items()}
