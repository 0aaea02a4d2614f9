export { DiskStore } from './disk.js';
export type { Store, StoreFault, StoreStats } from './store.js';
export { type ValkeyClient, ValkeyStore } from './valkey.js';
