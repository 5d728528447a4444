"""Reading Arrow data: IPC files, tables in memory, and streams of record batches."""
