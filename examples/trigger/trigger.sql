CREATE FUNCTION tell_caller() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
  IF NEW.state = OLD.state AND NEW.caller_run_id <> OLD.caller_run_id THEN
    RETURN NULL;  -- The old ending is not the new run's.
  END IF;
  INSERT INTO callback_intake (task_id, state, url, token, caller_run_id,
    run_id, actor, event_type, summary, runner_status)
  VALUES (NEW.id, NEW.state, NEW.callback_url, NEW.callback_token, NEW.caller_run_id,
    NEW.run_id, NEW.ended_by, NEW.end_event, NEW.summary, NEW.runner_status);
  RETURN NULL;
END $$;

CREATE TRIGGER tell_caller
AFTER INSERT OR UPDATE OF state, runner_status, callback_url, callback_token ON tasks FOR EACH ROW
WHEN (NEW.state NOT IN ('queued', 'running') AND NEW.callback_url IS NOT NULL)
EXECUTE FUNCTION tell_caller();
