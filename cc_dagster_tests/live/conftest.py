def pytest_terminal_summary(terminalreporter):
    """Prints the table of check_service.py, also when another process ran it."""
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, text in report.user_properties:
            if name == "table":
                terminalreporter.write_line(f"\n{text}\n")
