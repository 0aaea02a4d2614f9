// Brings the docs' tables and charts up to date with the results files. It measures nothing.
import { writeFileSync } from 'node:fs';
import { relative } from 'node:path';
import { staleDocs } from './docs.js';

for (const [path, text] of staleDocs()) {
  writeFileSync(path, text);
  console.log(`wrote ${relative('', path)}`);
}
