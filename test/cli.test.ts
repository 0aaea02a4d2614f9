import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const CLI = fileURLToPath(new URL('../dist/cli.js', import.meta.url));
const cli = (...args: string[]) => spawnSync(process.execPath, [CLI, ...args], { encoding: 'utf8' });

test('pagewise bench counts the work and the bytes of a shape', () => {
  const { stdout } = cli(
    ...'bench --shape 4/2/64/32 --tokens 10 --past 5 --types f16,q8_0+q4_0 --isa portable --passes 1 --json'.split(
      ' ',
    ),
  );
  const { machine, results } = JSON.parse(stdout);
  expect(results.map(({ kv }) => kv)).toEqual(['f16', 'q8_0+q4_0']);
  const [{ gflops, gbps, minimum, ofPeak, kernel }] = results;
  expect(kernel).toMatch(/^portable/);
  // The tokens see 6 to 15 keys.
  expect(gflops * minimum * 1e6).toBeCloseTo(2 * 96 * 4 * 105);
  expect(gbps * minimum * 1e6).toBeCloseTo(15 * 2 * 96 * 2);
  expect(ofPeak * machine.peak).toBeCloseTo(gflops);
});

test('pagewise bench ends quietly when its reader has gone', async () => {
  const child = spawn(process.execPath, [CLI, ...'bench --shape 1/1/8 --isa portable --passes 1'.split(' ')]);
  child.stdout.destroy();
  const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, 'exit')]);
  expect({ stderr, status }).toEqual({ stderr: '', status: 0 });
});

const read = (path: string) => readFileSync(new URL(`../${path}`, import.meta.url), 'utf8');

test("--version gives the package's", () => {
  expect(cli('--version')).toMatchObject({
    status: 0,
    stdout: `${JSON.parse(read('package.json')).version}\n`,
  });
});

test.each([
  ['serve', /--api-key <key>.*PAGEWISE_API_KEY.*--kv-type <type>.*--store-url <url>/s],
  ['chat', /\[message\.\.\.\].*--demo.*--kv-type <type>/s],
  ['bench', /--view <name>.*--json/s],
])('pagewise %s --help lists its flags, and not the key', (command, flags) => {
  const env = { ...process.env, PAGEWISE_API_KEY: 'secret' };
  const { status, stdout } = spawnSync(process.execPath, [CLI, command, '--help'], { encoding: 'utf8', env });
  expect(status).toBe(0);
  expect(stdout).toMatch(flags);
  expect(stdout).not.toContain('secret');
});

test.each([
  ['', /Usage: pagewise.*serve.*chat.*bench/s],
  ['serv', /^pagewise: unknown command 'serv'/],
  ['bench --shape 32x8', /--shape must be like/],
  ['bench --types f8', /--types must be one of/],
  ['bench --tokens 5', /go with --shape/],
  ['bench --past 0', /go with --shape/],
  ['bench --workload prefil', /--workload must be one of prefill-2k/],
  ['bench --cores 16,0', /--cores must be an integer from 1 to 1024/],
  ['bench --fast', /^pagewise bench: unknown option '--fast'/],
])('pagewise %s is refused', (args, message) => {
  expect(cli(...args.split(' ').filter(Boolean))).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringMatching(message),
  });
});
