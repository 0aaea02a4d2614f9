// Uses a prebuilt addon if one loads, and otherwise compiles it. With --from-source it always compiles, and
// so it does with PAGEWISE_CUDA=ON in the environment, which adds the CUDA back end.
import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { basename, dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

const require = createRequire(import.meta.url);
const root = fileURLToPath(new URL('..', import.meta.url));
const { values } = parseArgs({ options: { 'from-source': { type: 'boolean' } } });
const cuda = /^(on|1|true)$/i.test(process.env.PAGEWISE_CUDA ?? '');

/** @param {string[]} args @param {'ignore' | 'inherit'} stdio */
function succeeds(args, stdio) {
  return spawnSync(process.execPath, args, { cwd: root, stdio }).status === 0;
}

const load = ['-e', 'require(process.argv[1])(process.argv[2])', require.resolve('node-gyp-build'), root];
const cmakeJs = [
  require.resolve('cmake-js/bin/cmake-js'),
  '--log-level=warn',
  `--parallel=${availableParallelism()}`,
  `--CDPAGEWISE_CUDA=${cuda ? 'ON' : 'OFF'}`,
  ...(process.platform === 'win32' ? ['--toolset=ClangCL'] : []),
];
// `build` alone would keep the settings of an earlier one.
const compiles = () =>
  ['configure', 'build'].every((step) => succeeds(cmakeJs.toSpliced(1, 0, step), 'inherit'));

// For a git URL, npm installs a clone only to pack it, without the addon, and then installs what it packed.
const onlyPacking = process.env._PACOTE_NO_PREPARE_ && basename(dirname(root)) !== 'node_modules';
const ready = !values['from-source'] && (onlyPacking || (!cuda && succeeds(load, 'ignore')));
if (!ready && !compiles()) {
  console.error(
    'pagewise could not be compiled. It needs CMake 3.19 and GCC 12 or Clang 19, or later ones' +
      (cuda ? ', and for PAGEWISE_CUDA an nvcc on the PATH.' : '.'),
  );
  process.exitCode = 1;
}
