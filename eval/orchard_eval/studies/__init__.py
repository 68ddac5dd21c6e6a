"""Many runs under one recipe, compared over seeds. `run.run_study` is the way in."""
