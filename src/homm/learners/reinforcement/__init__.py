"""Meta-reinforcement learning: a policy whose memory learns each new problem."""
