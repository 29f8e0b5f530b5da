# Makes the weights that server/learn/seasons ships; see `./dev pretrain`.
add_executable(pretrain made_up.cc main.cc)
target_link_libraries(pretrain PRIVATE tidemill_seasonal_memory)
