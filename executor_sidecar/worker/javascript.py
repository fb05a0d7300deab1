"""Handing a confined worker over to Node.js."""

import os
from typing import NoReturn

# Runs the script as if it were a file in the working directory, so that it finds its neighbours, but leaves no
# such file for it to list. It is CommonJS if it parses as that, and otherwise an ES module. Under `-e`, `require`
# is a global, so a script that mixes it with `import` or top-level `await` works too.
_LAUNCHER = """{
    const fs = require("fs"), Module = require("module"), {pathToFileURL} = require("url");
    const given = process.argv[1], source = fs.readFileSync(given, "utf8");
    fs.rmSync(given);
    const script = process.argv[1] = `${process.cwd()}/script.js`;
    process.execArgv = [];
    const body = source.replace(/^#!/, "//");
    const fault = (text) => {
        try {
            require("vm").compileFunction(text, ["exports", "require", "module"]);
        } catch (error) {
            return error.message;
        }
    };
    // CommonJS would take `await (x)` for a call. A static block reserves that word.
    if (!fault(body) && fault(`(class {static {${body}\\n}})`) !== "Unexpected reserved word") {
        const main = process.mainModule = new Module(".");
        main.filename = script;
        main.paths = Module._nodeModulePaths(process.cwd());
        main._compile(source, script);
    } else {
        // Modules are all read before any runs, so the first that is imported can remove these files.
        const file = process.argv[1] = `${given}.mjs`, entry = `${given}.entry.mjs`, both = [file, entry];
        const remove = `import fs from "node:fs"; for (const file of ${JSON.stringify(both)}) fs.rmSync(file);`;
        const urls = [`data:text/javascript,${encodeURIComponent(remove)}`, pathToFileURL(file)];
        fs.writeFileSync(file, source);
        fs.writeFileSync(entry, urls.map((url) => `import ${JSON.stringify(url)};`).join(""));
        process.on("exit", () => both.forEach((file) => fs.rmSync(file, {force: true})));
        Module.runMain(entry);
    }
}"""


def run(node: str, source: str, max_memory_bytes: int) -> NoReturn:
    """Node inherits the confinement, and the link, whose closing tells the other end that it has exited."""
    path = os.path.abspath(".script")
    with open(path, "w", encoding="utf-8") as script:
        script.write(source.removeprefix("\ufeff"))
    os.environ["OPENSSL_CONF"] = os.devnull  # The system's file is out of reach, and Node would exit.
    os.execv(node, [node, f"--max-old-space-size={max_memory_bytes >> 20}", "-e", _LAUNCHER, path])
