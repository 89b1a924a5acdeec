// Bundles the browser tests into one program, so that they share a browser and a broker, and runs it.
// usage: npm test [-- FILE [PART OF A TEST'S NAME]]
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { basename } from "node:path";
import { buildSync } from "esbuild";

const [file = "console.test", name = ""] = process.argv.slice(2);
mkdirSync("node_modules/.cache", { recursive: true });
const directory = mkdtempSync("node_modules/.cache/tests-");
const outfile = `${directory}/tests.mjs`;
buildSync({
  entryPoints: [`tests/${basename(file, ".ts")}.ts`],
  outfile,
  bundle: true,
  platform: "node",
  format: "esm",
  packages: "external",
  sourcemap: "inline",
  define: { "process.env.TEST_NAME": JSON.stringify(name) },
});
const { status } = spawnSync("node", ["--enable-source-maps", "--test-reporter=spec", outfile], { stdio: "inherit" });
rmSync(directory, { recursive: true });
process.exit(status ?? 1);
