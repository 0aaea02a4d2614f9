import { defineConfig } from 'vitest/config';

// `npm run test:download` sets this mode. Those tests need the network, and Python.
export default defineConfig(({ mode }) => ({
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
