"""The built-in stimulus sets. Installed as `ado_psychopy.stimuli`."""
