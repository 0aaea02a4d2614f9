// Adds dist/cjs, the entry points for `require`. They load the ES modules, so a program that uses both ways
// has one addon and one PagewiseError. Only the types are copies, which TypeScript reads as CommonJS.
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { posix } from 'node:path';

rmSync('dist/cjs', { recursive: true, force: true });
for (const file of await readdir('dist', { recursive: true })) {
  if (file.endsWith('.d.ts')) cpSync(`dist/${file}`, `dist/cjs/lib/${file}`);
}
cpSync('binding.d.ts', 'dist/cjs/binding.d.ts');
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
for (const entry of ['index.js', 'chat/index.js', 'gguf/index.js', 'onnx/index.js', 'store/index.js']) {
  const file = `dist/cjs/lib/${entry}`;
  writeFileSync(
    file,
    `module.exports = require('${posix.relative(posix.dirname(file), `dist/${entry}`)}');\n`,
  );
}
