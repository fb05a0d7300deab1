"""The parts of the value codec, whose front is wire/codec.py."""
