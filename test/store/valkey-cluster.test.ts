import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Cluster, Valkey } from 'iovalkey';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ValkeyStore } from '../../lib/store/index.js';
import { temporaryFolder } from '../support/folders.js';
import { everyKind, promptOf } from './prompts.js';

const HOST = '127.0.0.1';
const SLOTS = 16384;
const NODES = 3;

const hasValkey = spawnSync('valkey-server', ['--version']).status === 0;

/** All are open at once, so that they differ. */
async function freePorts(count: number): Promise<number[]> {
  const probes = Array.from({ length: count }, () => createServer().listen(0, HOST));
  await Promise.all(probes.map((probe) => once(probe, 'listening')));
  const ports = probes.map((probe) => (probe.address() as AddressInfo).port);
  await Promise.all(probes.map((probe) => once(probe.close(), 'close')));
  return ports;
}

async function startNode(port: number, busPort: number) {
  const settings = {
    bind: HOST,
    port,
    save: '',
    dir: temporaryFolder(),
    'cluster-enabled': 'yes',
    'cluster-port': busPort,
    'cluster-announce-ip': HOST,
  };
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, `${value}`]);
  const server = spawn('valkey-server', flags);
  onTestFinished(() => void server.kill('SIGKILL'));
  let log = '';
  server.stdout.on('data', (text) => {
    log += text;
  });
  await vi.waitUntil(() => /ready to accept connections/i.test(log), 20_000);
  const admin = new Valkey(port, HOST).on('error', () => {});
  onTestFinished(() => admin.disconnect());
  return { port, busPort, admin };
}

/** Primaries on loopback that share the slots evenly, and last until the test ends. */
async function startCluster() {
  const ports = await freePorts(2 * NODES);
  const nodes = await Promise.all(ports.slice(0, NODES).map((port, i) => startNode(port, ports[NODES + i])));
  const firstSlot = (node: number) => Math.floor((node * SLOTS) / NODES);
  for (const [i, { admin }] of nodes.entries()) {
    await admin.call('CLUSTER', 'ADDSLOTSRANGE', firstSlot(i), firstSlot(i + 1) - 1);
    for (const { port, busPort } of nodes.slice(0, i))
      await admin.call('CLUSTER', 'MEET', HOST, port, busPort);
  }
  for (const { admin } of nodes)
    await vi.waitUntil(async () => (await admin.cluster('INFO')).includes('cluster_state:ok'), 60_000);
  return nodes;
}

function connect(port: number): ValkeyStore {
  const client = new Cluster([{ host: HOST, port }]).on('error', () => {});
  onTestFinished(() => client.disconnect());
  return new ValkeyStore(client);
}

test.skipIf(!hasValkey)(
  'a prefix is spread over a cluster, and comes back through another node',
  async () => {
    const nodes = await startCluster();
    const writer = everyKind(connect(nodes[0].port));
    for (const seed of [1, 2, 3]) writer.serve(promptOf(seed));
    await writer.cache.flush({ strict: true });
    for (const { admin } of nodes) expect(await admin.dbsize()).toBeGreaterThan(0);

    const store = connect(nodes[1].port);
    const reader = everyKind(store);
    const longer = [...promptOf(2), 7];
    expect(await reader.cache.prefetch(longer)).toBe(500);
    expect(reader.serve(longer).reused).toBe(500);
    await reader.cache.flush({ strict: true });
    expect(reader.cache.stats().store).toMatchObject({ damaged: 0, failures: 0, timeouts: 0 });

    const key = 'f'.repeat(64);
    await store.set(key, Uint8Array.of(1));
    expect(await store.has(key)).toBe(true);
    await store.delete(key);
    expect([await store.has(key), await store.get(key)]).toEqual([false, undefined]);
  },
);
