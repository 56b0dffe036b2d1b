"""What a build tells whoever watches it."""


class Progress:
    """Hears everything and shows nothing. The command line has listeners that show it."""

    def planned(self, count: int) -> None:
        """This many more jobs are about to run."""

    def finished(self, label: str, failed: bool) -> None:
        """A job has ended."""

    def message(self, text: str) -> None:
        """A warning or a note."""
