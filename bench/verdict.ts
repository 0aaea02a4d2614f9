/** Says whether a target was met. A miss makes the process exit with 1. */
export function verdict(met: boolean): string {
  if (!met) process.exitCode = 1;
  return met ? 'met' : 'MISSED';
}
