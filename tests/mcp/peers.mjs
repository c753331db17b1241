// Finds what `install` installed, from any working directory.
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** The folder of the npm packages. */
export const modules = fileURLToPath(new URL("../../target/mcp-peers/node_modules", import.meta.url));

/** Loads an installed package. `import` would look only in the folders above this one. */
export const load = createRequire(join(modules, "../package.json"));
