// Uses a prebuilt addon if one loads, and otherwise compiles it. With --from-source it always compiles.
import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

const require = createRequire(import.meta.url);
const root = fileURLToPath(new URL('..', import.meta.url));
const { values } = parseArgs({ options: { 'from-source': { type: 'boolean' } } });

/** @param {string[]} args @param {'ignore' | 'inherit'} stdio */
function succeeds(args, stdio) {
  return spawnSync(process.execPath, args, { cwd: root, stdio }).status === 0;
}

const load = ['-e', 'require(process.argv[1])(process.argv[2])', require.resolve('node-gyp-build'), root];
const cmakeJs = require.resolve('cmake-js/bin/cmake-js');
const compile = [cmakeJs, 'build', '--log-level=warn', `--parallel=${availableParallelism()}`];

const prebuilt = !values['from-source'] && succeeds(load, 'ignore');
if (!prebuilt && !succeeds(compile, 'inherit')) {
  console.error(
    'pagewise could not be compiled. It needs CMake 3.18 and a C++20 compiler (GCC 12 or later).',
  );
  process.exitCode = 1;
}
