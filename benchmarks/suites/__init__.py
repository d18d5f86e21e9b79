"""One module a suite. Its ``run()`` yields `Table` objects, and ``ORDER`` places it on the page."""
