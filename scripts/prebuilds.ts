// Builds the addons that go into the tarball, as prebuilds/<platform>-<arch>/. Arguments choose some of the
// targets below, which Zig cross-compiles on x86-64 Linux; `host` builds for this machine with its own compiler.
import { execFileSync } from 'node:child_process';
import { cpSync, readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { oneOf } from '../lib/checks.js';

const ZIG = 'ziglang==0.15.2';
const TARGETS = {
  'linux-x64': { triple: 'x86_64-linux-gnu.2.28', file: 'linux-x64/pagewise.glibc.node' },
  'linux-x64-musl': { triple: 'x86_64-linux-musl', file: 'linux-x64/pagewise.musl.node' },
  'linux-arm64': { triple: 'aarch64-linux-gnu.2.28', file: 'linux-arm64/pagewise.glibc.node' },
} as const;
type Target = keyof typeof TARGETS;

const run = (program: string, ...args: string[]): void =>
  void execFileSync(program, args, { stdio: 'inherit' });

function buildForHost(): void {
  run(process.execPath, 'scripts/install.mjs', '--from-source');
  cpSync('build/Release/pagewise.node', `prebuilds/${process.platform}-${process.arch}/pagewise.node`);
}

function build(folder: string, target: string, settings: Record<string, string>): void {
  const definitions = Object.entries(settings).map(([name, value]) => `-D${name}=${value}`);
  run('cmake', '--no-warn-unused-cli', '-B', folder, ...definitions);
  run('cmake', '--build', folder, '--target', target, '--parallel', `${availableParallelism()}`);
}

/**
 * Zig's Clang spills registers in the AVX2 tiles, which costs a decode 5% to 30%. The kernels call only memcpy
 * and memset, so GCC's objects serve for any C library.
 */
function kernelsByGcc(): string[] {
  const folder = 'build-prebuilds/kernels';
  build(folder, 'pagewise_kernels', { CMAKE_CXX_COMPILER: 'g++', CMAKE_CXX_FLAGS: '-U_FORTIFY_SOURCE' });
  const objects = resolve(folder, 'CMakeFiles/pagewise_kernels.dir/native/cpu/targets');
  return readdirSync(objects).flatMap((name) => (name.endsWith('.o') ? resolve(objects, name) : []));
}

function crossCompile(target: Target): void {
  const { triple, file } = TARGETS[target];
  const [tools, folder] = [resolve('build-prebuilds/zig'), `build-prebuilds/${target}`];
  run('python3', '-m', 'venv', tools);
  run(`${tools}/bin/pip`, 'install', '--quiet', ZIG);
  const isX64 = triple.startsWith('x86_64');
  build(folder, 'pagewise', {
    CMAKE_SYSTEM_NAME: 'Linux',
    CMAKE_SYSTEM_PROCESSOR: isX64 ? 'x86_64' : 'aarch64',
    CMAKE_CXX_COMPILER: `${tools}/bin/python;-m;ziglang;c++;-target;${triple}`,
    CMAKE_CXX_COMPILER_LAUNCHER: '',
    CMAKE_CXX_FLAGS: '-g0',
    CMAKE_MODULE_LINKER_FLAGS: '-s',
    CMAKE_JS_INC: ['node-api-headers/include', 'node-addon-api']
      .map((path) => resolve('node_modules', path))
      .join(';'),
    PAGEWISE_KERNEL_OBJECTS: isX64 ? kernelsByGcc().join(';') : '',
    PAGEWISE_DOTPROD_FLAG: '-mcpu=generic+dotprod',
  });
  cpSync(`${folder}/pagewise.node`, `prebuilds/${file}`);
}

const known = Object.keys(TARGETS) as Target[];
const { positionals } = parseArgs({ allowPositionals: true });
const wanted = positionals.map((name) => oneOf('a target', name, [...known, 'host'] as const));
for (const target of wanted.length > 0 ? wanted : known)
  target === 'host' ? buildForHost() : crossCompile(target);
