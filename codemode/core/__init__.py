"""The private machinery behind a run. Everything that the executor sends is untrusted here."""
