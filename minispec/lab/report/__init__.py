"""From the results of the lab to its charts, its findings and its page."""
