"""The operations of an OpenAPI document as tools. All but `definitions` and `adding` need the extra `openapi`."""
