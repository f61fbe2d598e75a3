deployments:
  it: {base_url: http://127.0.0.1:44703/v1, model: scripted-model, 
      served_context_window: 4000}
