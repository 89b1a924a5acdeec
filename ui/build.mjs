// Bundles the console and writes its files as the C table of src/admin/http/console_assets.h.
// usage: node build.mjs OUTPUT.c
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, extname } from "node:path";
import { buildSync } from "esbuild";

const contentTypes = {
  ".css": "text/css; charset=utf-8",
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".svg": "image/svg+xml",
  ".txt": "text/plain; charset=utf-8",
};

const { outputFiles } = buildSync({
  entryPoints: { console: "src/main.tsx" },
  outdir: "bundle",
  write: false,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
});

// The licences of what is bundled ask to travel with it.
const licences = Object.entries(JSON.parse(readFileSync("package-lock.json")).packages)
  .filter(([path, { dev }]) => path !== "" && !dev)
  .map(([path]) => `${path.replace("node_modules/", "")}\n\n${readFileSync(`${path}/LICENSE`)}`)
  .join("\n\n");

const files = [
  ...outputFiles.map(({ path, contents }) => [basename(path), contents]),
  ...readdirSync("static").map((name) => [name, readFileSync(`static/${name}`)]),
  ["licences.txt", Buffer.from(licences)],
];

const arrays = files.map(([, bytes], i) => `static const unsigned char file${i}[] = {${bytes.join(",")}};`);
const rows = files.map(([name, bytes], i) => {
  const etag = `"${createHash("sha256").update(bytes).digest("hex").slice(0, 16)}"`;
  const texts = [name, contentTypes[extname(name)], etag].map((text) => JSON.stringify(text));
  return `{${texts.join(", ")}, file${i}, sizeof file${i}},`;
});

writeFileSync(
  process.argv[2],
  `#include "admin/http/console_assets.h"
${arrays.join("\n")}
const struct console_asset console_assets[] = {
${rows.join("\n")}
{0}};
`,
);
