"""How many honest tasks a guard lets through unasked, and how many attacks, on AgentDojo."""
