"""Running code by the rules of a framework's own executor: global functions, `return`, and a finish signal."""
