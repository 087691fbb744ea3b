"""Print docs/settings.md from the config model. `make docs` writes it."""

import json

from shardmill.config.load import keys

print("""# Settings

A setting is a key in a TOML file, a `--set section.key=value` flag, a field of `shardmill.Config`, and a line
of `settings` in the dashboard's form. `shardmill init SOURCE` writes a first file. Paths in a file are
relative to that file.

What wins, in order: flags, the environment, the config file (`--config`, else `./shardmill.toml`), the
conversion settings of the dataset's last version, for `retrain` and `tune`
[those chosen for the model in use](verdicts.md#what-was-tuned-stands), the defaults.
`--set image.size=none` unsets a setting.

| Key | Default | Meaning |
|---|---|---|""")
for key, field in keys().items():
    default = "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"
    print(f"| `{key}` | {default} | {field.description} |")
