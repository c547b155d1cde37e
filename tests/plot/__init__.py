"""A package, so that its browser closes after its last test: Playwright keeps an event loop running."""
