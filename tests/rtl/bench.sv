// One core, on memories that answer every request in the next cycle.
// +memory= names the initial words: L1, then L2. +result= gets L1 once the core sleeps.
module bench;
  localparam FETCH_BITS = 128;  // The cluster's cores fetch whole cache lines.
  localparam L1_WORDS = 64 * 256, L2_WORDS = 512 * 256, CYCLE_LIMIT = 5_000_000;
  localparam L2_BASE = 32'h1C00_0000, TIMER_COUNT = 32'h1020_0408, EXIT = 32'h1A10_40A0;

  logic [31:0] memory[L1_WORDS + L2_WORDS];
  logic clock = 0, running = 1, busy;
  int cycle = 0, idle = 0;
  string path;

  logic fetch, fetched = 0, access, accessed = 0, write_enable;
  logic [31:0] fetch_address, address, write_data, read_data;
  logic [FETCH_BITS-1:0] instructions;
  logic [3:0] byte_enables, core_id;

  function automatic int get_word_index(logic [31:0] byte_address);
    return byte_address >= L2_BASE ? L1_WORDS + byte_address[18:2] : byte_address[15:2];
  endfunction

  // Inputs left out are zero.
  riscv_core #(.INSTR_RDATA_WIDTH(FETCH_BITS)) core (
      .clk_i(clock), .rst_ni(running), .clock_en_i(1'b1), .fetch_enable_i(cycle > 4),
      .boot_addr_i(L2_BASE + 32'h80), .core_id_i(core_id), .core_busy_o(busy),
      .instr_req_o(fetch), .instr_gnt_i(fetch), .instr_rvalid_i(fetched),
      .instr_addr_o(fetch_address), .instr_rdata_i(instructions),
      .data_req_o(access), .data_gnt_i(access), .data_rvalid_i(accessed), .data_we_o(write_enable),
      .data_be_o(byte_enables), .data_addr_o(address), .data_wdata_o(write_data),
      .data_rdata_i(read_data)
  );

  always #1 clock = !clock;

  always @(posedge clock) begin
    cycle <= cycle + 1;
    idle <= busy ? 0 : idle + 1;
    fetched <= fetch;
    accessed <= access;
    if (fetch)
      for (int i = 0; i < FETCH_BITS / 32; i++)
        instructions[32*i+:32] <= memory[get_word_index(fetch_address & -(FETCH_BITS / 8)) + i];
    if (access) read_data <= address == TIMER_COUNT ? cycle : memory[get_word_index(address)];
    for (int i = 0; i < 4; i++)
      if (access && write_enable && byte_enables[i] && address != EXIT)
        memory[get_word_index(address)][8*i+:8] <= write_data[8*i+:8];
  end

  initial begin
    if ($value$plusargs("memory=%s", path)) $readmemh(path, memory);
    if (!$value$plusargs("core=%d", core_id)) core_id = 0;
    #2 running = 0;
    #4 running = 1;
    wait (idle == 100 || cycle == CYCLE_LIMIT);
    if (cycle == CYCLE_LIMIT) $fatal(1, "the core never went to sleep");
    if ($value$plusargs("result=%s", path)) $writememh(path, memory, 0, L1_WORDS - 1);
    $finish;
  end
endmodule
