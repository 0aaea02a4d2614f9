// Errors and warnings name the setting that would help. A service has options, and `pagewise serve` has flags.

export const OPTIONS = {
  cacheSize: "loadModel's maxBytes",
  bodySize: 'maxBodyBytes',
  hosts: 'guard.hosts',
  origins: 'guard.origins',
  deadModel: 'the model has stopped',
};

export type Remedies = typeof OPTIONS;

export const FLAGS: Remedies = {
  cacheSize: '--cache-mib',
  bodySize: '--max-body-kib',
  hosts: '--allow-host and --api-key',
  origins: '--cors-origin',
  deadModel: 'the model stopped and is being started again; try once more',
};
