"""The kernel: the Env, its opening and closing, and the policy that it holds."""
