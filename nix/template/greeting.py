def format_greeting(name: str) -> str:
    return f"Hello, {name}"
