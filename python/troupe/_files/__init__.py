"""What a job's code reads and writes: its inputs are pinned, its logs rewound, and the trainer's files protected."""
