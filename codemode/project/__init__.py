"""The files that `codemode init` writes: certificates, .env and .gitignore."""
