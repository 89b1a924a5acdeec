/* Linked into every fuzzer. ASAN_OPTIONS overrides it. */

/* An input seldom frees this much, so the quarantine still outlasts it, and unlike the default of
 * 256 MB it lets memory be used again without a page fault. Stacks of allocations are costly to
 * record: for whole ones, play the input again with malloc_context_size=30. */
const char *__asan_default_options(void) { /* NOLINT(bugprone-reserved-identifier) */
    return "quarantine_size_mb=16:allocator_release_to_os_interval_ms=-1:malloc_context_size=2";
}
