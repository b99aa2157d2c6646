"""The `geodesics` command. Only `app` is imported at start-up, so that help is quick."""
