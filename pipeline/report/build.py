def build_report() -> None:
    pass
