"""All that runcast does to the job's process. `docs/process.md` has the same in one table.

`patches` records each change, and undoes it after the last run that needs it. The other modules say
what is changed: `console` the streams, `signals` SIGTERM, `exits` exit and fork, `imports` imports.
"""
