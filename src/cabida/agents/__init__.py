"""`cabida run`: a coding agent on a gateway of its own. One module knows each agent."""
