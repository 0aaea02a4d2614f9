import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

// `npm run test:download` sets this mode. Those tests need the network, and Python.
export default defineConfig(({ mode }) => ({
  // Tests run the build. From source, every thread and process that they start would first load a compiler.
  resolve: {
    alias: [{ find: /^(?:\.\.\/)+lib\//, replacement: fileURLToPath(new URL('dist/', import.meta.url)) }],
  },
  test: {
    include: [mode === 'download' ? 'test/download/*.test.ts' : 'test/**/*.test.ts'],
    exclude: mode === 'download' ? [] : ['test/download/**'],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: '100%',
    execArgv: ['--expose-gc'],
    env: { ORT_DISABLE_TELEMETRY: '1' },
  },
}));
